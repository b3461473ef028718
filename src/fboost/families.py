"""The public methods of BoostedFamily."""

import os
from collections.abc import Mapping
from typing import Any, Self

from fboost.batches import Members
from fboost.core import Array, Host, Layout, is_array
from fboost.fits.composition import robustify_family
from fboost.fits.report import Report
from fboost.io import files
from fboost.named import NamedSites


class BoostedFamilyBase(NamedSites):
    def __init__(self, members: Members) -> None:
        self._members = members

    @property
    def _layout(self) -> Layout:
        return self._members.saved.layout

    @property
    def _host(self) -> Host:
        return self._members.host

    @property
    def report(self) -> Report:
        """How the fit went, as a `Report`. Its score is the conditional log-density."""
        return self._members.saved.report

    def given(self, values: Mapping[Any, Any] | Array) -> Any:
        """The distribution of the fitted sites in these contexts. It costs no fitting.

        Args:
            values: For each given name or column number, values (*batch, *site_shape), whose
                batches broadcast; other names are ignored. Or flat rows (*batch, c), in the order
                of `given=`. They may be traced, or need a gradient.

        Returns:
            A `BoostedBatch` with that batch shape. Where a context is NaN or infinite, so are its
            draws and its log-density.

        Raises:
            ValueError: If a value is missing or has another shape.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
            >>> family = BoostedDistribution.fit({"x": x, "y": 2 * x + noise}, given=["x"])
            >>> q = family.given({"x": [0.0, 1.0]})
            >>> [round(one, 1) for one in q.log_prob([[0.0], [2.0]]).tolist()]
            [-0.9, -0.9]
        """
        host, contexts = self._host, self._members.saved.contexts
        if hasattr(values, "keys"):
            spelt = {str(name).strip(): name for name in values.keys()}  # noqa: SIM118
            named = {
                name: self._as_context(values[spelt[name]])
                for name in contexts.names
                if name in spelt
            }
            rows = contexts.flatten(host.ops.xp, named)
        elif tuple((rows := self._as_context(values)).shape[-1:]) != (contexts.size,):
            raise ValueError(
                f"Contexts of shape {tuple(rows.shape)} must end in an axis of {contexts.size}. "
                f"Add that axis, or pass a dict with values for {contexts.names}."
            )
        return self._members.distribution_type._batch_type(self._members, rows)

    def _as_context(self, value: Any) -> Array:
        """A list may hold the host's arrays, whose gradients must be kept."""
        if isinstance(value, list | tuple) and len(value) and any(map(is_array, value)):
            return self._host.ops.xp.stack(list(map(self._as_context, value)))
        return self._host.to_host(value)

    def robustify(self, weight: float = 0.1) -> Self:
        """Mix in a vague part in every context, which bounds the weights of a proposal.

        Args:
            weight: The vague part's share, from 0 to 1.

        Returns:
            A family whose vague part has Student-t tails, up to ten times as wide as its own.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
            >>> family = BoostedDistribution.fit({"x": x, "y": 2 * x + noise}, given=["x"])
            >>> plain, wide = (one.given({"x": 0.0}) for one in (family, family.robustify()))
            >>> bool(wide.log_prob([10.0]) > plain.log_prob([10.0]) + 5)
            True
        """
        members = self._members
        return members.distribution_type._placed_as(
            robustify_family(members.saved, weight), members.host
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `BoostedDistribution.load` reads in either host.

        Args:
            path: Any file there is replaced, and only once the new one is whole.
        """
        files.save(self._members.saved, path)

    def __repr__(self) -> str:
        return f"BoostedFamily({self._described}, given={self._members.saved.contexts.names})"
