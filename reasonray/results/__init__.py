"""Reading run folders: reporting on, querying, comparing and exporting them. Nothing here needs Ray."""
