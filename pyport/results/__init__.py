"""Values: calls, estimates, the parts of a solution, tables and R's layout."""
