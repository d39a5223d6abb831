"""Capturing a step as a CUDA graph."""

import torch


def captured(step):
    """Runs `step` once, so that all is compiled, then records it without running it. Gives the call that replays it."""
    graph, aside = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    aside.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(aside):
        step()
    torch.cuda.current_stream().wait_stream(aside)
    with torch.cuda.graph(graph):
        step()
    return graph.replay
