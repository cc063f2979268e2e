"""The log formats, as tables. A line is a run of prefixes, then a head, then its text.

The text may open a trace or be a notice of death. Grouping, parsing and `logs --errors` all ask
these tables, and the tests run each row's samples.
"""
