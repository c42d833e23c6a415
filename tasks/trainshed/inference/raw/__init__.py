"""The SavedModel signature `raw`: the column types' encoders again, as operations that plain TensorFlow has."""
