"""Stream, RAM and bus parts that know nothing of MRC."""
