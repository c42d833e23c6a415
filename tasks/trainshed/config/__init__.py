"""What users write: recipes, targets and EMR profiles, as typed settings that are read from YAML."""
