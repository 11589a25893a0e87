"""The folder that `predict` adds to: each video's stored scores, and the tables made from them."""
