"""A snapshot of results as a record, and back. Each live object has one function for either direction."""

from typing import Literal, cast

import pandas as pd

from memarkov.aliases import UserValue
from memarkov.data.outline import Outline
from memarkov.likelihood.layout import Layout
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Optimum
from memarkov.numerics.noise import Noise
from memarkov.results.findings import Details, Facts, Fingerprint, Maximum, Posterior, PriorChoice, Recipe, Snapshot
from memarkov.results.saving.encoding import encode
from memarkov.results.saving.model_records import NamespaceRecord, OutlineRecord, RecipeRecord
from memarkov.results.saving.namespace import namespace_from, namespace_record
from memarkov.results.saving.outlines import heading_from, heading_record, lessons_from, lessons_record
from memarkov.results.saving.panels import panel_from, panel_record
from memarkov.results.saving.records import (
    CovarianceRecord,
    ErrorsRecord,
    FactsRecord,
    FingerprintRecord,
    LayoutRecord,
    LineRecord,
    MaximumRecord,
    NoiseRecord,
    NoteRecord,
    OptimumRecord,
    PosteriorRecord,
    PriorRecord,
    ResultsRecord,
    ScalesRecord,
    SummaryRecord,
    TableRecord,
)
from memarkov.variance.draws import ErrorModel


def results_record(snapshot: Snapshot) -> ResultsRecord:
    """The record of a snapshot."""
    record = ResultsRecord(
        kind=snapshot.kind,
        point=snapshot.point,
        layout=_layout_record(snapshot.layout),
        llf=snapshot.llf,
        facts=_facts_record(snapshot.facts),
        fingerprint=_fingerprint_record(snapshot.fingerprint),
        summary=_summary_record(snapshot.details),
        maximum=_maximum_record(snapshot.maximum),
        posterior=_posterior_record(snapshot.posterior),
        recipe=None,
    )
    recipe = snapshot.recipe
    if recipe is not None and recipe.panel.has_data:
        record["recipe"] = _recipe_record(recipe)
    elif recipe is not None:
        record["outline"] = _outline_record(recipe)
    if snapshot.refusal is not None:
        record["refusal"] = snapshot.refusal
    return record


def check_can_save(recipe: Recipe) -> None:
    """Refuse a recipe without data that holds a label or an option for which the format has no tag."""
    try:
        encode(_outline_record(recipe), [])
    except TypeError as error:
        raise ValueError("The model has a label or an option that no file can hold. Use text or numbers.") from error


def snapshot_from(record: ResultsRecord) -> Snapshot:
    """The snapshot of a record. No model is built, and no formula is run."""
    return Snapshot(
        kind=record["kind"],
        point=record["point"],
        layout=_layout_from(record["layout"]),
        llf=record["llf"],
        facts=_facts_from(record["facts"]),
        fingerprint=_fingerprint_from(record["fingerprint"]),
        details=_details_from(record["summary"]),
        maximum=_maximum_from(record["maximum"]),
        posterior=_posterior_from(record["posterior"]),
        recipe=_outline_from(record["outline"]) if "outline" in record else _recipe_from(record["recipe"]),
        refusal=record.get("refusal"),
    )


def _layout_record(layout: Layout) -> LayoutRecord:
    return LayoutRecord(names=layout.names, group=layout.group, dependent=layout.dependent)


def _layout_from(record: LayoutRecord) -> Layout:
    return Layout(names=record["names"], group=record["group"], dependent=record["dependent"])


def _facts_record(facts: Facts) -> FactsRecord:
    return FactsRecord(
        model=facts.model,
        state=facts.state,
        nobs=facts.nobs,
        counts=cast(Literal["sequences", "transitions"], facts.counts),
        bic_size=facts.bic_size,
        df_model=facts.df_model,
        conditional=facts.conditional,
        weighted=facts.weighted,
    )


def _facts_from(record: FactsRecord) -> Facts:
    return Facts(
        model=record["model"],
        state=record["state"],
        nobs=record["nobs"],
        counts=record["counts"],
        bic_size=record["bic_size"],
        df_model=record["df_model"],
        conditional=record["conditional"],
        weighted=record["weighted"],
    )


def _fingerprint_record(fingerprint: Fingerprint) -> FingerprintRecord:
    return FingerprintRecord(hash=fingerprint.hash, left_out=fingerprint.left_out, reading=fingerprint.reading)


def _fingerprint_from(record: FingerprintRecord) -> Fingerprint:
    return Fingerprint(hash=record["hash"], left_out=record["left_out"], reading=record["reading"])


def _summary_record(details: Details) -> SummaryRecord:
    return SummaryRecord(
        lines=[LineRecord(name=name, text=text) for name, text in details.facts],
        tables=[TableRecord(caption=caption, frame=frame) for caption, frame in details.tables],
        notes=[NoteRecord(text=note, redacted=details.redactions.get(note)) for note in details.notes],
    )


def _details_from(record: SummaryRecord) -> Details:
    notes = record["notes"]
    return Details(
        facts=[(line["name"], line["text"]) for line in record["lines"]],
        tables=[(table["caption"], table["frame"]) for table in record["tables"]],
        notes=[note["text"] for note in notes],
        redactions={note["text"]: note["redacted"] for note in notes if note["redacted"] is not None},
    )


def _options_records(recipe: Recipe) -> tuple[dict[str, UserValue], NamespaceRecord | None]:
    options = dict(recipe.options)
    namespace = options.pop("namespace", None)
    return options, None if namespace is None else namespace_record(namespace)


def _options_from(record: RecipeRecord | OutlineRecord) -> dict[str, UserValue]:
    options = dict(record["options"])
    if record["namespace"] is not None:
        options["namespace"] = namespace_from(record["namespace"])
    return options


def _recipe_record(recipe: Recipe) -> RecipeRecord:
    options, namespace = _options_records(recipe)
    return RecipeRecord(panel=panel_record(recipe.panel), options=options, namespace=namespace)


def _recipe_from(record: RecipeRecord | None) -> Recipe | None:
    if record is None:
        return None
    return Recipe(panel=panel_from(record["panel"]), options=_options_from(record))


def _outline_record(recipe: Recipe) -> OutlineRecord:
    outline = recipe.panel
    assert isinstance(outline, Outline)
    options, namespace = _options_records(recipe)
    return OutlineRecord(
        heading=heading_record(outline.heading),
        lessons=lessons_record(outline.lessons),
        options=options,
        namespace=namespace,
    )


def _outline_from(record: OutlineRecord) -> Recipe:
    outline = Outline(heading_from(record["heading"]), lessons_from(record["lessons"]))
    return Recipe(panel=outline, options=_options_from(record))


# Likelihood fits.


def _maximum_record(maximum: Maximum | None) -> MaximumRecord | None:
    if maximum is None:
        return None
    return MaximumRecord(
        optimum=_optimum_record(maximum.optimum),
        errors=_errors_record(maximum.errors),
        covariance=_covariance_record(maximum.covariance),
        design_effect=maximum.design_effect,
        zero_costs=maximum.zero_costs,
        term_positions=maximum.term_positions,
    )


def _maximum_from(record: MaximumRecord | None) -> Maximum | None:
    if record is None:
        return None
    return Maximum(
        optimum=_optimum_from(record["optimum"]),
        errors=_errors_from(record["errors"]),
        covariance=_covariance_from(record["covariance"]),
        design_effect=record["design_effect"],
        zero_costs=record["zero_costs"],
        term_positions=record["term_positions"],
    )


def _optimum_record(optimum: Optimum | None) -> OptimumRecord | None:
    if optimum is None:
        return None
    return OptimumRecord(
        point=optimum.x,
        value=float(optimum.value),
        converged=bool(optimum.converged),
        iterations=optimum.iterations,
        residual=float(optimum.residual),
        report=optimum.details,
        undetermined=optimum.undetermined,
    )


def _optimum_from(record: OptimumRecord | None) -> Optimum | None:
    if record is None:
        return None
    return Optimum(
        x=record["point"],
        value=record["value"],
        converged=record["converged"],
        iterations=record["iterations"],
        residual=record["residual"],
        details=record["report"],
        undetermined=record["undetermined"],
    )


def _errors_record(errors: ErrorModel) -> ErrorsRecord:
    record = ErrorsRecord(cov_type=errors.kind, clusters=errors.clusters, corrected=errors.corrected)
    if errors.moves_by is not None:
        record["moves_by"] = errors.moves_by
    return record


def _errors_from(record: ErrorsRecord) -> ErrorModel:
    return ErrorModel(record["cov_type"], record["clusters"], record["corrected"], record.get("moves_by"))


def _covariance_record(covariance: Covariance) -> CovarianceRecord:
    return CovarianceRecord(
        root=covariance.root,
        flat=covariance.flat,
        pinned=covariance.pinned,
        edges=covariance.edges,
        noise=_noise_record(covariance.noise),
    )


def _covariance_from(record: CovarianceRecord) -> Covariance:
    return Covariance(
        root=record["root"],
        flat=record["flat"],
        pinned=record["pinned"],
        edges=record["edges"],
        noise=_noise_from(record["noise"]),
    )


def _noise_record(noise: Noise | None) -> NoiseRecord | None:
    if noise is None:
        return None
    return NoiseRecord(
        to_model=noise.to_model,
        design_effects=noise.design_effects,
        trust=noise.trust,
        own=noise.own,
        cohort=noise.cohort,
        shared=noise.shared,
        family=noise.family,
        max_df=noise.max_df,
    )


def _noise_from(record: NoiseRecord | None) -> Noise | None:
    if record is None:
        return None
    return Noise(
        to_model=record["to_model"],
        design_effects=record["design_effects"],
        trust=record["trust"],
        own=record["own"],
        cohort=record["cohort"],
        shared=record["shared"],
        family=record["family"],
        max_df=record["max_df"],
    )


# Bayesian fits.


def _posterior_record(posterior: Posterior | None) -> PosteriorRecord | None:
    if posterior is None:
        return None
    return PosteriorRecord(
        prior=_prior_record(posterior.prior),
        covariance=posterior.covariance,
        draws=posterior.draws,
        mc_errors=posterior.mc_errors,
        log_marginal=posterior.log_marginal,
        log_marginal_error=posterior.log_marginal_error,
        method=posterior.method,
        effective_size=posterior.effective_size,
        group_probabilities=posterior.group_probabilities,
    )


def _posterior_from(record: PosteriorRecord | None) -> Posterior | None:
    if record is None:
        return None
    return Posterior(
        prior=_prior_from(record["prior"]),
        covariance=record["covariance"],
        draws=record["draws"],
        mc_errors=record["mc_errors"],
        log_marginal=record["log_marginal"],
        log_marginal_error=record["log_marginal_error"],
        method=record["method"],
        effective_size=record["effective_size"],
        group_probabilities=record["group_probabilities"],
    )


def _prior_record(prior: PriorChoice) -> PriorRecord:
    scales = None
    if prior.scales is not None:
        slopes, intercepts = prior.scales
        scales = ScalesRecord(slopes=slopes, intercepts=intercepts)
    return PriorRecord(
        family=prior.family,
        by_group=prior.by_group,
        empirical=prior.empirical,
        hyperparameter_names=prior.hyperparameters.index,
        hyperparameters=prior.hyperparameters.to_numpy(dtype=float),
        scales=scales,
    )


def _prior_from(record: PriorRecord) -> PriorChoice:
    scales = None
    if record["scales"] is not None:
        scales = (record["scales"]["slopes"], record["scales"]["intercepts"])
    return PriorChoice(
        family=record["family"],
        by_group=record["by_group"],
        empirical=record["empirical"],
        hyperparameters=pd.Series(record["hyperparameters"], record["hyperparameter_names"]),
        scales=scales,
    )
