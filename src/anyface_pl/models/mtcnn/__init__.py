"""The MTCNN cascade."""
