"""The tolerance rules, and the comparison of outputs by them."""
