"""Hard votes: finds the members in a captured pass, and scores a class by its pivotal member.

A vote is recognised by its results, so it may be counted in any way, even outside torch.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from harness_attacks.capture.graph import Graph, Node

# The operators by which a member picks its class. A sharp softmax is as good as a pick.
PICKS = ("argmax", "max", "amax", "topk", "sort", "_softmax")
# The share of the probes on which the model must behave as the vote does.
MOST_PROBES = 0.9
# Members within about this share of their spread of the pivotal one share its gradient.
CLOSE = 0.1


def ballots(graph: Graph, classes: int) -> dict[Node, int]:
    """The first values from which a class is picked, each with its dimension of classes."""
    found, pickers, live = {}, [], graph.leading_to([graph.output])
    for node in live:
        if node.name in PICKS:
            dim = node.named.get("dim")
            dim = dim[0] if isinstance(dim, list) and dim else dim
            sources = [(node.args[0], dim if isinstance(dim, int) else -1)]
        else:
            sources = [(each, -1) for each in node.inputs if node.op is None]
        for source, dim in sources:
            if (
                isinstance(source, Node)
                and source.value.ndim
                and source.value.shape[dim] == classes
            ):
                found[source] = dim % source.value.ndim
                pickers.append(node)
    later = graph.following(pickers) | set(pickers)
    found = {node: dim for node, dim in found.items() if node not in later}
    is_one_softmax = len(pickers) == 1 and pickers[0].name == "_softmax"
    sizes = sum(node.value.numel() for node in found) // len(graph.input.value)
    return {} if is_one_softmax and sizes == classes else found


def members(picked: dict[Node, int], values: list[Tensor], piece: int) -> Tensor:
    """The logits by image, member and class, from a replay's values of the ballots."""
    parts = []
    for (node, dim), value in zip(picked.items(), values, strict=True):
        stacked = value.reshape(-1, *node.value.shape).movedim(dim + 1, -1)
        if piece > 1:
            stacked = stacked.movedim(stacked.shape[1:].index(piece) + 1, 1)
        parts.append(stacked.reshape(len(stacked) * piece, -1, stacked.shape[-1]))
    return torch.cat(parts, 1).float()


@dataclass(frozen=True)
class Vote:
    # Of each member. The weights sum to 1.
    weights: Tensor
    spreads: Tensor

    @classmethod
    def behind(cls, logits: Tensor, outputs: Tensor, is_hard: bool) -> Self | None:
        """The vote of these members, if it decides as the `outputs` do.

        A mean of soft answers would too. So unless the answers are known to be hard, the outputs
        must also be the tally.
        """
        picks = functional.one_hot(logits.argmax(2), logits.shape[2]).float()
        terms = (picks - picks.mean(2, keepdim=True)).transpose(1, 2).flatten(0, 1)
        centred = outputs - outputs.mean(1, keepdim=True)
        weights = (terms.cpu().pinverse(1e-4) @ centred.flatten().cpu()).to(terms)
        errors = ((terms @ weights).view_as(centred) - centred).abs().amax(1)
        is_tally = (errors <= 0.02 * weights.sum()).float().mean() >= MOST_PROBES
        if not (is_tally or is_hard):
            return None
        equal, disputed = torch.ones_like(weights), int((picks.mean(1).amax(1) < 1).sum())
        is_unequal = bool(weights.std(correction=0) > 0.05 * weights.mean())
        for each in (weights,) if is_tally and is_unequal else (equal, weights):
            shares = each.clamp(min=0) / each.clamp(min=0).sum()
            tallies = shares @ picks
            won = tallies.gather(1, outputs.argmax(1, keepdim=True))[:, 0] >= tallies.amax(1) - 1e-4
            lost = int((~won).sum())
            if lost <= (1 - MOST_PROBES) * len(won) and lost <= 1 + disputed / 5:
                return cls(shares, logits.std(2).mean(0).clamp(min=1e-20))
        return None

    def __call__(self, logits: Tensor) -> Tensor:
        """Zero for the winner. For another class, its lead in the member that would elect it.

        A class needs a majority, so the members are ranked by how much they prefer it to the
        winner. Those up to the pivotal one must all do so, and the weakest get the gradient.
        """
        logits, classes = logits / self.spreads[:, None], logits.shape[2]
        order = torch.arange(classes, device=logits.device)
        picks = (logits.argmax(2, keepdim=True) == order).float()
        winner = (self.weights @ picks - 1e-5 * order / classes).argmax(1, keepdim=True)
        leads = logits - logits.gather(2, winner[:, None].expand(-1, logits.shape[1], 1))
        leads, ranks = leads.sort(dim=1, descending=True)
        weights = self.weights[ranks]
        # A tie goes to the first class.
        is_needed = weights.cumsum(1) - weights < 0.5 + 1e-4 * (order - winner)[:, None].sign()
        shares = (-leads.detach() / CLOSE).masked_fill(~is_needed, -torch.inf).softmax(1)
        soft = (shares * leads).sum(1)
        pivotal = leads.detach().masked_fill(~is_needed, torch.inf).amin(1).clamp(max=-1e-3)
        return (pivotal + soft - soft.detach()).where(order != winner, 0)
