"""Hiding the faces in images and videos."""
