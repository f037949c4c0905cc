"""Running a sweep on Kaggle or Colab: as a notebook, or as a job for their own clients."""
