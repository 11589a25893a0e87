"""Follows a live source for `htsnet watch`: a stream, or a folder that a recorder is filling."""
