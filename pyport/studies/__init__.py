"""Published simulation designs. Each module has `run(..., **options)`, which passes options to `pyport.study`, and
`figures(study)`, which yields named figures. It may have `report(study)`, the text to print."""
