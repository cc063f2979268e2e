"""DEDUPLICATE: leaves a record out once its text has been found in a file that the sink gets."""
