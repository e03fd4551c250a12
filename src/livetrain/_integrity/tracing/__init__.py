"""Recording a thread's torch ops and reading autograd's graph, to find a fault's line."""
