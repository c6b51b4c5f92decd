"""The solvers' coordinates: an intercept, then each column shifted and scaled, then padding."""

from typing import NamedTuple

from jaxtyping import Float

from jaxlogreg._arrays import Array, bucket, namespace, pad_to


def padded_width(d: int) -> int:
    """p, the number of coordinates that hold d columns and the intercept."""
    return bucket(d + 1, 16, 4 if d < 16 else 8)


class Basis(NamedTuple):
    """Any shift and scale give the same model, so neither has to be a mean or a standard deviation."""

    centre: Float[Array, " d"]
    scale: Float[Array, " d"] | None
    # The value of the intercept's column: 0 switches the intercept off.
    ones: float

    def to_caller(self, theta: Float[Array, "*batch p"]) -> Float[Array, "*batch 1+d"]:
        coef = theta[..., 1 : len(self.centre) + 1].astype(self.centre.dtype)
        coef = coef if self.scale is None else coef / self.scale
        intercept = theta[..., :1] * self.ones - (coef * self.centre).sum(-1, keepdims=True)
        return namespace(coef).concatenate([intercept, coef], -1)

    def from_caller(self, theta: Float[Array, "*batch 1+d"]) -> Float[Array, "*batch p"]:
        coef = theta[..., 1:]
        intercept = theta[..., :1] * self.ones + (coef * self.centre).sum(-1, keepdims=True)
        coef = coef if self.scale is None else coef * self.scale
        return pad_to(namespace(coef).concatenate([intercept, coef], -1), padded_width(len(self.centre)))

    def strengths(self, strength: Float[Array, "members d"], power: int) -> Float[Array, "members p"]:
        """Each coordinate's strength in a penalty on `abs(coef) ** power`. Unused coordinates get 1."""
        xp = namespace(strength, self.centre)
        if self.scale is not None:
            for _ in range(power):
                # The cap keeps the square of a tiny scale from overflowing; the coefficient is 0 either way.
                strength = xp.minimum(strength / self.scale, 1e30)
        intercept = xp.full((len(strength), 1), 1 - self.ones, strength.dtype)
        return pad_to(xp.concatenate([intercept, strength], -1), padded_width(len(self.centre)), fill=1)
