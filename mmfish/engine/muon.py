"""Muon (Jordan et al., 2024), which converges in fewer steps than AdamW in short runs.

torch's implementation rejects convolutions and computes in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from mmfish.registry import OPTIMIZERS

NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315  # from Jordan et al.
MIN_SIDE = 16  # narrower weights, such as depthwise kernels, use Adam; chosen empirically
# An iteration on the Gram matrix amplifies its rounding error 12 times, and TF32's is 1e-3.
MAX_GRAM_STEPS = 3


def orthogonalize(matrices: Tensor, steps: int) -> Tensor:
    """Bring the singular values of (B, rows, columns) `matrices` near 1.

    Each Newton-Schulz iteration multiplies by a polynomial of the Gram matrix. Consecutive
    iterations update only that small square matrix, and their product is applied once.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, steps).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    gram = result @ result.mT
    # The Schatten 4-norm bounds the largest singular value more tightly than the Frobenius norm.
    bound = gram.norm(dim=(1, 2), keepdim=True) + 1e-12
    gram /= bound
    result *= bound.rsqrt()
    product = None
    for step in range(1, steps + 1):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        if step == steps or step % MAX_GRAM_STEPS == 0:
            result, product = product @ result, None
        if step < steps:
            gram = result @ result.mT if product is None else factor @ gram @ factor
    return result


def _get_gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


@OPTIMIZERS.register_module()
class Muon(torch.optim.Optimizer):
    """Updates matrices by their orthogonalized momentum, scaled to AdamW's RMS, and the rest by
    Adam.

    Args:
        lr: The learning rate.
        weight_decay: The decoupled weight decay of matrices.
        betas: The decay rates of the first and second moments.
        steps: The number of Newton-Schulz iterations.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.99),
        steps: int = 5,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "betas": betas})
        self.steps = steps

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        # `paramwise_cfg` makes a group of each weight. Those with equal options are batched.
        batches: dict[Any, tuple[dict[str, Any], list[Tensor]]] = {}
        for group in self.param_groups:
            options = group["lr"], group["weight_decay"], *group["betas"]
            batches.setdefault(options, (group, []))[1].extend(group["params"])
        for group, batch in batches.values():
            matrices: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
            others: list[Tensor] = []
            for weight in batch:
                if weight.grad is None:
                    continue
                shape = weight.shape
                is_matrix = len(shape) > 1 and min(shape[0], shape[1:].numel()) >= MIN_SIDE
                (matrices[shape] if is_matrix else others).append(weight)
            for weights in matrices.values():
                self._apply_orthogonal_step(weights, group)
            if others:
                self._apply_adam_step(others, group)

    def _get_state_buffers(self, weights: list[Tensor], name: str) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]

    def _apply_orthogonal_step(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        beta, gradients = group["betas"][0], _get_gradients(weights)
        momenta = self._get_state_buffers(weights, "momentum")
        torch._foreach_lerp_(momenta, gradients, 1 - beta)
        stacked = torch.stack(torch._foreach_lerp(gradients, momenta, beta))
        matrices = stacked.flatten(2)
        updates = orthogonalize(matrices, self.steps).reshape(stacked.shape).unbind()
        update_scale = 0.2 * max(matrices.shape[1:]) ** 0.5
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(weights, updates, alpha=-group["lr"] * update_scale)

    def _apply_adam_step(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        (beta1, beta2), gradients = group["betas"], _get_gradients(weights)
        group["count"] = count = group.get("count", 0) + 1
        momenta, squares = (
            self._get_state_buffers(weights, "momentum"),
            self._get_state_buffers(weights, "square"),
        )
        torch._foreach_lerp_(momenta, gradients, 1 - beta1)
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - beta2)
        scales = torch._foreach_sqrt(squares)
        torch._foreach_add_(scales, 1e-8)
        rate = group["lr"] * (1 - beta2**count) ** 0.5 / (1 - beta1**count)
        torch._foreach_addcdiv_(weights, momenta, scales, -rate)
