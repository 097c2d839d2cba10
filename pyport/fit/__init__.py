"""The object that users hold, and the record that makes a function a model."""
