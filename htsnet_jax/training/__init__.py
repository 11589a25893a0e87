"""From stored footage to trained weights."""
