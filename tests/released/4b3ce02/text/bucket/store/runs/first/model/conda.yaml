channels:
- conda-forge
dependencies:
- python=3.11.7
- pip
- pip:
  - mlflow-skinny>=3
  - ./wheels/trainshed-0.1.0+hd36027879baa1311347d-py3-none-any.whl[train]
  - tensorflow==2.22.0
  - keras==3.15.1
  - tokenizers==1.0.1
