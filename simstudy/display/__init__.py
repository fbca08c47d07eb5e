"""How results show themselves: in a terminal, in a notebook and in files."""
