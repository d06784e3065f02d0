"""Inference for a NumPyro model: `jaxsurr.adapters.numpyro.infer(model, args, kwargs)`."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from numpyro import distributions
from numpyro.infer.inspect import get_dependencies
from numpyro.primitives import Messenger

from jaxsurr import inference, prediction, validation
from jaxsurr.adapters.numpyro_conditionals import make_conditional
from jaxsurr.domain import Parameterisation, ParsedPrior, make_element_names, parse_prior
from jaxsurr.domain.bijectors import FunctionBijector, make_bijector
from jaxsurr.domain.numpyro_priors import unwrap_distribution
from jaxsurr.domain.parameterisation import ConstrainedBlock

Site = dict[str, Any]
Shapes = Mapping[str, tuple[int, ...]]

# A deterministic site is computed at every draw if that takes fewer operations a draw than this,
# with no loop and no call out of JAX. Any other is emulated.
_MAX_EXACT_FLOPS = 1e5


def infer(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> inference.Posterior:
    """Return the posterior and the evidence of `model(*args, **kwargs)`.

    The latent sites are the parameters, the observed sites and factors are the likelihood, and the
    deterministic sites are derived parameters. A site whose distribution depends on other latent
    sites is non-centred internally. The model must be traceable by `jax.jit`, as for NUTS.

    Args:
        model: A NumPyro model whose latent sites are continuous.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        **options: The keywords of `jaxsurr.infer`. `start` may be a dict by site.
    """
    validation.require_x64()
    bound_model = _BoundModel(validation.validate_callable(model, "model"), args, kwargs or {})
    exact_names = [name for name in bound_model.deterministic_names if bound_model.is_cheap(name)]
    emulated_names = [name for name in bound_model.deterministic_names if name not in exact_names]

    @jax.jit
    def compute_log_likelihood(x: jax.Array) -> dict[str, jax.Array]:
        sites = bound_model.run_at(x)
        derived = {name: jnp.asarray(sites[name]["value"], float) for name in emulated_names}
        return derived | {"log_likelihood": _sum_log_likelihood(sites)}

    posterior = inference.infer(compute_log_likelihood, _parse_latent_sites(bound_model), **options)
    if not exact_names:
        return posterior
    compute_exact_sites = _map_over_points(lambda x: bound_model.compute_values(x, exact_names))
    derived = {**posterior.derived, **jax.device_get(compute_exact_sites(posterior.samples))}
    return dataclasses.replace(
        posterior,
        derived={name: derived[name] for name in bound_model.deterministic_names},
        derived_errors={**posterior.derived_errors, **dict.fromkeys(exact_names, 0.0)},
    )


class _StopModel(Exception):
    """Ends a run of the model once the requested sites are recorded."""


class _SiteRecorder(Messenger):
    """Takes each latent value from `get_value(site)`, and records the sites."""

    def __init__(self, get_value: Callable[[Site], Any], stop_after: Collection[str]) -> None:
        super().__init__()
        self.get_value, self.stop_after = get_value, stop_after
        self.sites: dict[str, Site] = {}

    def process_message(self, site: Site) -> None:
        if _is_latent(site):
            site["value"] = self.get_value(site)

    def postprocess_message(self, site: Site) -> None:
        if site["type"] in ("sample", "deterministic"):
            if site["name"] in self.sites:
                raise ValueError(f"model has two sites named {site['name']!r}")
            self.sites[site["name"]] = site.copy()
            if self.stop_after and all(name in self.sites for name in self.stop_after):
                raise _StopModel


class _BoundModel:
    """A model with its arguments, and its structure, which is found without evaluating it.

    Attributes:
        shapes: The shape of each latent site. A point x is their flattened values, in order.
        deterministic_names: The names of the deterministic sites.
    """

    def __init__(
        self, model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.model, self.args, self.kwargs = model, tuple(args), dict(kwargs)
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.deterministic_names: list[str] = []

        def record_structure() -> None:
            for name, site in self.run(_make_feasible_value).items():
                if _is_latent(site):
                    self.shapes[name] = jnp.shape(site["value"])
                elif site["type"] == "deterministic":
                    self.deterministic_names.append(name)

        try:
            jax.eval_shape(record_structure)
        except jax.errors.JAXTypeError as error:
            error.add_note("model must be traceable; call other code through jax.pure_callback.")
            raise
        if not self.shapes:
            raise ValueError("model has no latent site, so there is nothing to infer")
        if "log_likelihood" in self.deterministic_names:  # That key holds the function's value.
            self.deterministic_names.remove("log_likelihood")

    def run(
        self, get_value: Callable[[Site], Any], stop_after: Collection[str] = ()
    ) -> dict[str, Site]:
        """Return the sites by name. The run ends early once it has all those in `stop_after`."""
        recorder = _SiteRecorder(get_value, stop_after)
        with contextlib.suppress(_StopModel), recorder:
            self.model(*self.args, **self.kwargs)
        return recorder.sites

    def run_at(self, x: jax.Array, stop_after: Collection[str] = ()) -> dict[str, Site]:
        values = _split_values(x, self.shapes)
        return self.run(lambda site: values[site["name"]], stop_after)

    def compute_values(self, x: jax.Array, names: Collection[str]) -> dict[str, jax.Array]:
        sites = self.run_at(x, names)
        return {name: jnp.asarray(sites[name]["value"], float) for name in names}

    def is_cheap(self, name: str) -> bool:
        x = np.zeros(sum(map(math.prod, self.shapes.values())))
        lowered = jax.jit(lambda x: self.compute_values(x, [name])).lower(x)
        cost = lowered.cost_analysis()
        if cost is None or re.search(r"stablehlo\.(while|custom_call)", lowered.as_text()):
            return False
        return cost.get("flops", 0) < _MAX_EXACT_FLOPS


def _is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _get_distribution(site: Site) -> Any:
    return site["fn"].expand_by(site["kwargs"]["sample_shape"])


def _make_feasible_value(site: Site) -> jax.Array:
    distribution = _get_distribution(site)
    if distribution.support.is_discrete:
        raise ValueError(
            f"the latent site {site['name']!r} is discrete, and only continuous sites are "
            "supported; sum it out of the model, for example with a mixture distribution"
        )
    if isinstance(unwrap_distribution(distribution), distributions.ImproperUniform):
        raise ValueError(
            f"the latent site {site['name']!r} is improper, and the evidence needs a proper prior"
        )
    return distribution.support.feasible_like(jnp.zeros(distribution.shape()))


def _sum_log_likelihood(sites: Mapping[str, Site]) -> jax.Array:
    """Sum the observed sites' log-densities, and the part of a scaled latent's beyond its prior."""
    total = jnp.zeros(())
    for site in sites.values():
        if site["type"] == "sample" and (site["is_observed"] or site["scale"] is not None):
            weight = (1.0 if site["scale"] is None else site["scale"]) - _is_latent(site)
            total += jnp.sum(weight * site["fn"].log_prob(site["value"]))
    return total


def _split_values(x: jax.Array, shapes: Shapes) -> dict[str, jax.Array]:
    parts = jnp.split(x, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def _join_values(values: Mapping[str, jax.Array], shapes: Shapes) -> jax.Array:
    return jnp.concatenate([jnp.ravel(values[name]) for name in shapes])


def _map_over_points(function: Callable[[jax.Array], Any]) -> Callable[[Any], Any]:
    """Extend a function of one point to leading axes, by a loop: a model need not support vmap."""

    @jax.jit
    def map_function(points: jax.Array) -> Any:
        return function(points) if points.ndim == 1 else jax.lax.map(map_function, points)

    return map_function


def _parse_latent_sites(model: _BoundModel) -> ParsedPrior:
    """Return the prior: each root site's distribution, and normal scores for the other sites."""
    parents = get_dependencies(model.model, model.args, model.kwargs)["prior_dependencies"]
    dependent_names = [name for name in model.shapes if set(parents[name]) != {name}]

    @jax.jit
    def get_distributions() -> list[Any]:
        sites = model.run(_make_feasible_value, model.shapes)
        return [_get_distribution(sites[name]) for name in model.shapes]

    site_priors = dict(zip(model.shapes, get_distributions(), strict=True))
    if not dependent_names:
        return parse_prior(site_priors)
    return _Hierarchy(model, site_priors, dependent_names).build_prior()


class _Hierarchy:
    """The map from free coordinates z to the latent sites x, some of which depend on others.

    `base` maps z to the values of the root sites and to the scores of the dependent ones.
    """

    def __init__(
        self, model: _BoundModel, site_priors: Mapping[str, Any], dependent_names: Sequence[str]
    ) -> None:
        self.model, self.site_priors, self.dependent_names = model, site_priors, dependent_names
        priors = dict(site_priors)
        for name in dependent_names:
            if isinstance(unwrap_distribution(priors[name]), distributions.Delta):
                raise ValueError(f"the latent site {name!r} is a Delta; use numpyro.deterministic")
            shape = distributions.biject_to(priors[name].support).inverse_shape(model.shapes[name])
            priors[name] = distributions.Normal().expand(shape)
        self.base, self.base_correction = parse_prior(priors)
        self.base_shapes = {name: prior.shape() for name, prior in priors.items()}
        self._transform_points = _map_over_points(self.transform_point)

    def build_prior(self) -> ParsedPrior:
        domain, shapes = self.base.domain, self.model.shapes
        names = tuple(name for key in shapes for name in make_element_names(key, shapes[key]))
        forward = _map_over_points(lambda z: self.transform_point(z)[:2])
        inverse = _map_over_points(self.invert_point)
        low, high = self.compute_bounds()
        bijector = FunctionBijector(low, high, (forward, inverse))
        parameterisation = Parameterisation(
            domain,
            names,
            source_indices=np.full(len(names), -1),
            fixed_values=np.full(len(names), np.nan),
            blocks=(ConstrainedBlock(bijector, np.arange(len(names)), np.arange(domain.dim)),),
            shapes={name: shape for name, shape in shapes.items() if shape},
        )
        points = domain.denormalise(domain.make_design("sobol", 16, 0))
        is_exact = np.all(np.abs(self.compute_log_correction(points)) < 1e-8)
        return ParsedPrior(parameterisation, None if is_exact else self.compute_log_correction)

    def transform_point(self, z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return x, log |det dx/dz| and the dependent sites' log-correction."""
        values = _split_values(self.base.to_parameters(z), self.base_shapes)
        log_jacobians, log_corrections = [self.base.compute_log_jacobian(z)], []

        def get_value(site: Site) -> jax.Array:
            name = site["name"]
            if name in self.dependent_names:
                scores, distribution = values[name].ravel(), _get_distribution(site)
                values[name], log_correction = make_conditional(distribution).forward(scores)
                log_density = stats.norm.logpdf(scores).sum() + log_correction
                log_jacobians.append(log_density - distribution.log_prob(values[name]).sum())
                log_corrections.append(log_correction)
            return values[name]

        self.model.run(get_value, self.dependent_names)
        x = _join_values(values, self.model.shapes)
        return x, jnp.asarray(sum(log_jacobians)), jnp.asarray(sum(log_corrections))

    def invert_point(self, x: jax.Array) -> jax.Array:
        values, sites = (
            _split_values(x, self.model.shapes),
            self.model.run_at(x, self.dependent_names),
        )
        for name in self.dependent_names:
            values[name] = make_conditional(_get_distribution(sites[name])).inverse(values[name])
        return self.base.to_coordinates(_join_values(values, self.base_shapes))

    def compute_log_correction(self, z: np.ndarray) -> np.ndarray:
        correction = prediction.map_in_chunks(lambda _, z: self._transform_points(z)[2], None, z)
        correction += 0.0 if self.base_correction is None else self.base_correction(z)
        return np.where(np.isfinite(correction), correction, -np.inf)

    def compute_bounds(self) -> np.ndarray:
        """Return the lower and upper bounds of x, (2, D), that hold whatever the parents are."""
        bounds = self.base.group_parameters(np.array(self.base.bounds))
        for name in self.dependent_names:
            support, shape = self.site_priors[name].support, self.model.shapes[name]
            bijector = None if jax.tree.leaves(support) else make_bijector(support, shape, name)
            unbounded = np.outer([-np.inf, np.inf], np.ones(shape))
            bounds[name] = (
                unbounded if bijector is None else np.array([bijector.low, bijector.high])
            )
        return np.hstack([bounds[name].reshape(2, -1) for name in self.model.shapes])
