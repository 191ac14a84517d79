"""Programs and answers, written out for people: as a record, in sentences, in tables and in LaTeX."""
