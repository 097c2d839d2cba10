"""Twin models."""
