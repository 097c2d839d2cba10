"""R's formula language: from a formula and a frame to arrays with R's names."""
