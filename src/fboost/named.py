"""The public methods that turn named values into flat rows and back."""

from abc import abstractmethod
from collections.abc import Mapping

from fboost.core import Array, Host, Layout


class NamedSites:
    @property
    @abstractmethod
    def _layout(self) -> Layout: ...

    @property
    @abstractmethod
    def _host(self) -> Host: ...

    @property
    def _described(self) -> str:
        layout = self._layout
        return f"sites={layout.names}" if layout.named else f"event_shape={layout.event_shape}"

    @property
    def names(self) -> list[str]:
        """The sites, in the order of a flat row. Empty for unnamed rows."""
        return self._layout.names

    def flatten(self, named: Mapping[str, Array]) -> Array:
        """Join named values into the flat rows that `log_prob` takes.

        Args:
            named: For each of `names`, values (*batch, *site_shape). The batches broadcast, and
                other names are ignored.

        Returns:
            Rows (*batch, d).

        Raises:
            ValueError: If the fit has no names, or a value is missing or has another shape.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> rng = np.random.default_rng(0)
            >>> draws = {"a": rng.normal(size=500), "b": rng.normal(size=(500, 2))}
            >>> q = BoostedDistribution.fit(draws)
            >>> q.flatten({"b": [2.0, 3.0], "a": 1.0}).tolist()
            [1.0, 2.0, 3.0]
        """
        host = self._host
        values = {name: host.as_value(named[name]) for name in self.names if name in named}
        return self._layout.flatten(host.ops.xp, values)

    def unflatten(self, value: Array) -> dict[str, Array]:
        """Split flat rows, such as `sample` gives, into named values.

        Args:
            value: Rows (*batch, d).

        Returns:
            For each of `names`, values (*batch, *site_shape).

        Raises:
            ValueError: If the fit has no names, or the rows have another length.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> rng = np.random.default_rng(0)
            >>> draws = {"a": rng.normal(size=500), "b": rng.normal(size=(500, 2))}
            >>> q = BoostedDistribution.fit(draws)
            >>> q.unflatten([1.0, 2.0, 3.0])["b"].tolist()
            [2.0, 3.0]
        """
        return self._layout.unflatten(self._host.as_value(value))
