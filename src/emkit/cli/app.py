"""The commands and their options. The work is imported only once there is some, so that --help is quick."""

import gc
import io
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import emkit
from emkit import registry
from emkit.cli.request import Request
from emkit.cli.terminal import reporting
lazy from emkit.cli import exploring, fitting, imputing, predicting, relating

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

File = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="A text, Parquet, xlsx, SPSS, Stata or SAS file, a quoted pattern for several, or - for standard input.",
    ),
]
Stream = Annotated[
    bool | None, Option("--stream/--no-stream", help="Whether the rows stay on disk. [default: if they are many]")
]
Group = Annotated[
    str | None, Option(help="The column that says which sequence, or which subject, each row belongs to.")
]
Time = Annotated[
    str | None,
    Option(help="For sequences: the column that puts the rows in order, or none. [default: any column of dates]"),
]
Separator = Annotated[str | None, Option(help="What parts the columns, if not the one detected.")]
Decimal = Annotated[str | None, Option(help="The decimal mark, '.' or ',', if not the one detected.")]
Skip = Annotated[int | None, Option(help="The number of lines above the table.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")]
Encoding = Annotated[str | None, Option(help="The text encoding, if not UTF-8 or UTF-16.")]
Missing = Annotated[
    list[str] | None,
    Option(
        metavar="CODES",
        help="Values that stand for a gap, as in -999,* or age=99. It may be repeated. With none, all are real.",
    ),
]
Weights = Annotated[str | None, Option(help="A column with a weight for each row.")]
Strata = Annotated[str | None, Option(help="For a survey: the column of strata.")]
Clusters = Annotated[str | None, Option(help="For a survey: the column of primary sampling units.")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook, if several have data.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"emkit {emkit.__version__}")
        raise typer.Exit


@app.callback()
def commands(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fit latent-variable models by EM. Exit status: 0 fitted, 1 no usable fit, 2 bad input."""


def _refuse_further_files(context: typer.Context) -> None:
    """A shell turns a pattern without quotes into several."""
    if context.args:
        raise typer.BadParameter(
            f"{context.args[0]!r} is one too many. For several files, quote a pattern: '*.csv'.", param_hint="FILE"
        )


def _layout(context: typer.Context) -> dict[str, Any]:
    """The flags that say how to read the file."""
    layout = {name: context.params[name] for name in ("separator", "decimal", "skip", "header", "encoding", "sheet")}
    return layout | {"missing_values": _codes(context.params["missing"])}


def _design(context: typer.Context) -> dict[str, str]:
    """The flags that name a survey's strata and clusters."""
    return {part: context.params[part] for part in ("strata", "clusters") if context.params[part]}


def _codes(flags: Sequence[str] | None) -> dict[str, list[str]] | list[str] | None:
    """--missing, as the estimators' `missing_values`."""
    by_column: dict[str, list[str]] = {}
    for name, _, codes in (flag.rpartition("=") for flag in flags or ()):
        by_column.setdefault(name.strip() or "*", []).extend(filter(None, map(str.strip, codes.split(","))))
    return by_column["*"] if by_column.keys() == {"*"} else by_column or None


def _as_typed(context: typer.Context) -> str:
    words = ["emkit", str(context.info_name)]
    for option in context.command.params:
        if (given := context.params[str(option.name)]) in (option.default, None, (), []):
            continue
        flag = option.secondary_opts[:1] if given is False else option.opts[:1]
        flag = [] if option.param_type_name == "argument" else flag
        for value in given if isinstance(given, list | tuple) else [given]:
            words += flag if isinstance(value, bool) else [*flag, str(value)]
    return shlex.join(words)


@app.command(context_settings={"allow_extra_args": True})
def fit(
    context: typer.Context,
    file: File,
    components: Annotated[
        str | None,
        Option(
            "-k",
            "--components",
            help="The number of components, a range to choose from, or a tree of gates such as 2x2. [default: 1-9]",
        ),
    ] = None,
    columns: Annotated[str | None, Option(help="The columns to use, such as a,b. [default: all measurements]")] = None,
    kind: Annotated[
        str, Option("--model", help=f"One of {', '.join(registry.commands())}. hmm is for rows in time order.")
    ] = "mixture",
    formula: Annotated[
        str | None,
        Option(
            help="Makes each component a regression, as in 'y ~ x + C(g)' [default k: 1-5], or a mixed model, as in "
            "'y ~ t + (1 + t | id)'. [default k: 1]"
        ),
    ] = None,
    gate: Annotated[str | None, Option(help="Terms on which the weights depend, as in '~ x'.")] = None,
    cure: Annotated[
        str | None, Option(help="For survival times: terms for the share that never fails, as in '~ x' or '~ 1'.")
    ] = None,
    shared: Annotated[
        list[str] | None, Option(metavar="TERM", help="A term, or scales or ar, that all the regressions share.")
    ] = None,
    free: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="For a growth mixture: random_covariances or residual_variances, to let it differ."
        ),
    ] = None,
    reml: Annotated[bool, Option("--reml", help="Fit a linear mixed model by REML.")] = False,
    nodes: Annotated[
        int | None, Option(min=1, help="For a generalised mixed model: the quadrature's nodes. 1 is Laplace's method.")
    ] = None,
    ridge: Annotated[float, Option(min=0, help="Shrinks the standardised slopes of regressions and gates.")] = 0.0,
    direct_effect: Annotated[
        list[str] | None, Option(metavar="A,B", help="Two categorical columns that are associated within a class.")
    ] = None,
    drop_incomplete: Annotated[
        bool, Option("--drop-incomplete", help="Leave out the rows that lack a covariate or the response.")
    ] = False,
    group: Group = None,
    time: Time = None,
    transition_formula: Annotated[
        str | None, Option(help="For an HMM: terms on which the moves depend, as in '~ x'.")
    ] = None,
    ar_order: Annotated[
        int, Option(min=0, help="The lags of an autoregression: in each state of an HMM, or of dynamic factors.")
    ] = 0,
    ar_form: Annotated[
        str | None, Option(help="intercept, or mean as in Hamilton's model. [default: intercept]")
    ] = None,
    durations: Annotated[
        str | None,
        Option(help="How long an HMM stays in a state: geometric or negative_binomial. [default: geometric]"),
    ] = None,
    continuous_time: Annotated[
        bool, Option("--continuous-time", help="For an HMM whose rows are any --time apart.")
    ] = False,
    moves: Annotated[
        str | None, Option(metavar="FROM:TO,...", help="The only changes of state that can occur, as in 0:1,1:2.")
    ] = None,
    misclassification: Annotated[
        str | None,
        Option(
            metavar="TRUE:RECORDED,...",
            help="Makes the states the levels of one column, which has these errors, or none.",
        ),
    ] = None,
    exact_absorption: Annotated[
        bool, Option("--exact-absorption", help="A move to a state that is never left has a row at its exact time.")
    ] = False,
    initial: Annotated[
        str | None,
        Option(
            help="An HMM's first states: estimated, stationary, uniform, or probabilities such as 1,0,0. "
            "A state-space model's: diffuse, stationary or estimated."
        ),
    ] = None,
    family: Annotated[
        str | None,
        Option(
            help="Such as poisson, categorical, lognormal, t or binomial:TRIALS; one for each column, as in "
            "a=gamma,b=poisson; or auto. [default: gaussian]"
        ),
    ] = None,
    interval: Annotated[
        list[str] | None, Option(metavar="LOWER,UPPER", help="Two columns that hold the ends of intervals or bins.")
    ] = None,
    truncation: Annotated[
        str | None, Option(metavar="LOWER,UPPER", help="The range outside which nothing was recorded.")
    ] = None,
    covariance: Annotated[
        str | None,
        Option(
            help="full, tied, diag, spherical or an mclust code; several, or 'all', to choose from. "
            "[default: full for one k, else all]"
        ),
    ] = None,
    factors: Annotated[int | None, Option(min=1, help="Makes each Gaussian a factor analyser with this many.")] = None,
    method: Annotated[str | None, Option(help="For topics, lda or plsa. For factors, fa or ppca.")] = None,
    rotation: Annotated[str | None, Option(help="For factors: varimax, quartimax, oblimin, promax or geomin.")] = None,
    trend: Annotated[str | None, Option(help="For a structural series: level or linear. [default: level]")] = None,
    period: Annotated[
        list[float] | None,
        Option(metavar="STEPS", help="For a structural series: a season's length. It may be repeated."),
    ] = None,
    harmonics: Annotated[
        list[int] | None, Option(metavar="N", help="For each --period, the waves that make up its season.")
    ] = None,
    dynamics: Annotated[
        str | None, Option(help="For dynamic factors: stationary or random_walk. [default: stationary]")
    ] = None,
    hidden: Annotated[
        str | None, Option(help="For an autoencoder or diffusion: the widths of the layers, as in 64,64, or none.")
    ] = None,
    device: Annotated[str | None, Option(help="For an autoencoder or diffusion: cpu, cuda or such as cuda:1.")] = None,
    stop_words: Annotated[
        str | None, Option(help="For topics: english, none, or the words to ignore, with commas. [default: english]")
    ] = None,
    criterion: Annotated[str, Option(help="What to choose by: auto, bic, aic, icl, cv or bound.")] = "auto",
    enumerates: Annotated[
        bool, Option("--enumerate", help="Show every number of classes in order, with its criteria and entropy.")
    ] = False,
    tests: Annotated[bool, Option("--tests", help="The same, with tests of each number against one fewer.")] = False,
    resamples: Annotated[int, Option(min=0, help="For each bootstrap test of --tests.")] = 99,
    noise: Annotated[bool, Option("--noise", help="Add a uniform component for outliers.")] = False,
    prior: Annotated[bool, Option("--prior", help="Use a weak prior, which keeps variances from collapsing.")] = False,
    weights: Weights = None,
    weight_type: Annotated[
        str, Option(help="frequency if the weights count rows, as whole numbers do by default; sampling for a survey.")
    ] = "auto",
    strata: Strata = None,
    clusters: Clusters = None,
    seed: Annotated[int, Option(min=0, help="The seed of the search.")] = 0,
    jobs: Annotated[int | None, Option(help="The number of threads. [default: every core]")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as one JSON object.")] = False,
    full: Annotated[bool, Option("--full", help="Print every estimate, and not only what fits one screen.")] = False,
    save: Annotated[Path | None, Option(help="Save the model here, for emkit predict.")] = None,
    report: Annotated[Path | None, Option(help="Write a report here, as one HTML file.")] = None,
    labels: Annotated[Path | None, Option(help="Write the rows here, each with its component.")] = None,
    checkpoint: Annotated[Path | None, Option(help="Keep the progress here. The same command goes on from it.")] = None,
    stream: Stream = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Fit on the workers of this Dask scheduler.")
    ] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    skip: Skip = None,
    header: Header = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Fit a model to the columns of a file, or topics to its text."""
    _refuse_further_files(context)
    layout = _layout(context)
    options = {
        "trend": trend, "period": period, "harmonics": harmonics, "dynamics": dynamics,
        "family": family, "interval": interval, "covariance": covariance, "group": group, "formula": formula,
        "gate": gate, "shared": shared, "ridge": ridge, "noise": noise, "prior": prior, "truncation": truncation,
        "factors": factors, "method": method, "rotation": rotation, "stop-words": stop_words, "time": time,
        "drop-incomplete": drop_incomplete, "direct-effect": direct_effect, "cure": cure, "initial": initial,
        "transition-formula": transition_formula, "ar-order": ar_order, "ar-form": ar_form, "durations": durations,
        "continuous-time": continuous_time, "moves": moves, "misclassification": misclassification,
        "exact-absorption": exact_absorption,
        "free": free, "reml": reml, "nodes": nodes, "hidden": hidden, "device": device,
    }  # fmt: skip
    with reporting() as terminal:
        outputs = as_json, save, labels, report, checkpoint, stream, scheduler, _as_typed(context)
        choice = kind, options, components, columns, weights, criterion, seed, jobs
        enumeration = enumerates or tests, resamples if tests else None
        request = Request(file, layout, *choice, *outputs, weight_type, _design(context), *enumeration, full)
        fitting.run(request, terminal)


@app.command(context_settings={"allow_extra_args": True})
def predict(
    context: typer.Context,
    model: Annotated[Path, Argument(metavar="MODEL", help="A model saved by emkit fit --save, or from Python.")],
    file: File,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A CSV or Parquet file. [default: standard output]")
    ] = None,
    column: Annotated[str | None, Option("--columns", help="For topics: the column of text.")] = None,
    group: Group = None,
    time: Time = None,
    stream: Stream = None,
    separator: Separator = None,
    decimal: Decimal = None,
    skip: Skip = None,
    header: Header = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Write the rows of a file, each with its component and its probabilities."""
    _refuse_further_files(context)
    layout = _layout(context)
    with reporting() as terminal:
        predicting.run(model, file, layout, output, group, time, column, stream, terminal)


@app.command(context_settings={"allow_extra_args": True})
def three_step(
    context: typer.Context,
    model: Annotated[Path, Argument(metavar="MODEL", help="A mixture that was fitted to FILE, and saved.")],
    file: File,
    outcome: Annotated[
        list[str] | None, Option(help="A column, or a formula such as 'y ~ age'. It may be repeated.")
    ] = None,
    covariates: Annotated[str | None, Option(help="Terms on which the class depends, as in '~ age + sex'.")] = None,
    family: Annotated[str, Option(help="That of the outcomes, such as gaussian or categorical.")] = "auto",
    method: Annotated[str, Option(help="bch, ml, two_step or naive. auto is bch for an outcome, else ml.")] = "auto",
    assignment: Annotated[str, Option(help="modal or proportional.")] = "modal",
    reference: Annotated[int, Option(help="The class against which odds are taken.")] = 0,
    shared: Annotated[
        list[str] | None, Option(metavar="TERM", help="A term of the outcome's formula that all classes share.")
    ] = None,
    drop_incomplete: Annotated[
        bool, Option("--drop-incomplete", help="Leave out the rows that lack a column of a formula.")
    ] = False,
    weights: Weights = None,
    strata: Strata = None,
    clusters: Clusters = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as one JSON object.")] = False,
    separator: Separator = None,
    decimal: Decimal = None,
    skip: Skip = None,
    header: Header = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Relate a model's classes to outcomes and covariates. Give the weights and the design of its fit."""
    _refuse_further_files(context)
    options = {
        "covariates": covariates, "family": family, "method": method, "assignment": assignment,
        "reference": reference, "shared": shared or None, "missing": "drop" if drop_incomplete else "raise",
    }  # fmt: skip
    with reporting() as terminal:
        layout = _layout(context)
        relating.run(model, file, layout, outcome or [], options, weights, _design(context), as_json, terminal)


@app.command(context_settings={"allow_extra_args": True})
def impute(
    context: typer.Context,
    file: File,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A CSV or Parquet file. [default: standard output]")
    ] = None,
    copies: Annotated[int, Option("-m", "--copies", min=1, help="The number of completed copies.")] = 20,
    columns: Annotated[
        str | None, Option(help="The columns to use and fill, such as a,b. [default: measurements and categories]")
    ] = None,
    family: Annotated[
        str | None, Option(help="gaussian, ordinal, two_part or categorical for some columns, as in a=categorical.")
    ] = None,
    bounds: Annotated[
        list[str] | None, Option(metavar="COLUMN=LOWER,UPPER", help="A column's limits. It may be repeated.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the draws.")] = 0,
    jobs: Annotated[int | None, Option(help="The number of threads. [default: every core]")] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    skip: Skip = None,
    header: Header = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Write several copies of a file's rows, with their gaps drawn at random, and a column that numbers the copies."""
    _refuse_further_files(context)
    layout = _layout(context)
    with reporting() as terminal:
        imputing.run(file, layout, output, copies, columns, family, bounds or [], seed, jobs, terminal)


@app.command()
def explore(
    context: typer.Context,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A table. [default: 200 values with two peaks]")
    ] = None,
    columns: Annotated[str | None, Option(help="One or two columns, such as a,b. [default: the first two]")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="The port on 127.0.0.1. [default: any free one]")] = 0,
    browser: Annotated[bool, Option("--browser/--no-browser", help="Whether to open the page.")] = True,
    separator: Separator = None,
    decimal: Decimal = None,
    skip: Skip = None,
    header: Header = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Serve a page, to this machine alone, that steps through EM."""
    layout = _layout(context)
    with reporting() as terminal:
        exploring.run(file, layout, columns, port, browser, terminal)


def main() -> None:
    # Collections during the imports and at exit would take a fifth of a small fit, and find nothing.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may have letters that its encoding lacks.
    try:
        app(prog_name="emkit", windows_expand_args=False)  # It would expand quoted patterns, and the ~ of a gate.
    finally:
        gc.freeze()
