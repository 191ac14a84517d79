"""Explaining an answer: its duals, conflicts and repairs; and its record, sentences, tables and LaTeX."""
