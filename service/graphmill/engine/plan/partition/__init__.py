"""Cuts a graph into runnable parts: label the nodes, cluster them, then build the parts. Planning changes nothing."""
