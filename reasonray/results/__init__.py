"""Reading run folders: querying, comparing and exporting them. Nothing here needs Ray or a job's plug-ins."""
