import json
import os
import sys
from pathlib import Path

from trainshed import prepared_dataset

saved, model = Path(os.environ["TRAINSHED_CHECKPOINT_DIR"], "state.json"), Path(os.environ["TRAINSHED_MODEL_DIR"])
step, total = json.loads(saved.read_text()) if saved.exists() else (0, 0.0)
print(f"Training from step {step} to {sys.argv[2]}")
for batch in prepared_dataset("train", 8, first_step=step).take(int(sys.argv[2]) - step):
    step, total = step + 1, total + float(batch["x"].numpy().sum() + batch["price"].numpy().sum())
saved.write_text(json.dumps([step, total]))
(model / "total.txt").write_text(str(total))
(model / "metrics.json").write_text(json.dumps({"total": total}))
