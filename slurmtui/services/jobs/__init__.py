"""Jobs: polling, history, lookup, waiting, actions, and the table that shows them."""
