"""The commands and their options. The work is imported only once there is some, so that --help is quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import emkit
from emkit.cli.terminal import reporting

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

File = Annotated[Path, Argument(metavar="FILE", help="A CSV, TSV or Parquet file.")]
Group = Annotated[
    str | None, Option(help="The column that says which sequence, or which subject, each row belongs to.")
]
Separator = Annotated[str | None, Option(help="What parts the columns, if not the one detected.")]
Decimal = Annotated[str | None, Option(help="The decimal mark, '.' or ',', if not the one detected.")]
Skip = Annotated[int | None, Option(help="The number of lines above the table.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")]
Encoding = Annotated[str | None, Option(help="The text encoding, if not UTF-8.")]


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


@app.command()
def fit(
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
        str, Option("--model", help="mixture, or hmm for rows that follow each other in time.")
    ] = "mixture",
    formula: Annotated[
        str | None, Option(help="Makes each component a regression, as in 'y ~ x + C(g)'. [default k: 1-5]")
    ] = None,
    gate: Annotated[str | None, Option(help="Terms on which the weights depend, as in '~ x'.")] = None,
    shared: Annotated[
        list[str] | None, Option(metavar="TERM", help="A term, or scales, that all the regressions share.")
    ] = None,
    ridge: Annotated[float, Option(min=0, help="Shrinks the standardised slopes of regressions and gates.")] = 0.0,
    group: Group = None,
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
    criterion: Annotated[str, Option(help="What to choose by: bic, aic, icl or cv.")] = "bic",
    noise: Annotated[bool, Option("--noise", help="Add a uniform component for outliers.")] = False,
    prior: Annotated[bool, Option("--prior", help="Use a weak prior, which keeps variances from collapsing.")] = False,
    weights: Annotated[str | None, Option(help="A column that says how often each row occurs.")] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the search.")] = 0,
    jobs: Annotated[int | None, Option(help="The number of threads. [default: every core]")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as one JSON object.")] = False,
    save: Annotated[Path | None, Option(help="Save the model here, for emkit predict.")] = None,
    labels: Annotated[Path | None, Option(help="Write the rows here, each with its component.")] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    skip: Skip = None,
    header: Header = None,
    encoding: Encoding = None,
) -> None:
    """Fit a mixture, regressions or a hidden Markov model to the columns of a file."""
    with reporting() as terminal:
        from emkit.cli import choices, fitting, outputs, reading
        from emkit.data.files import read_table

        outputs.check_targets([file], [save, labels])
        given = {"formula": formula, "gate": gate, "shared": shared, "ridge": ridge, "noise": noise, "prior": prior}
        options = choices.settings(kind, given | {"truncation": choices.truncation(truncation)})
        options |= {"random_state": seed, "n_jobs": jobs}
        if formula and covariance:
            raise emkit.InputError("--covariance is not for a regression. For one variance, use --shared scales.")
        families = choices.family(family)
        components = components or (str(len(families)) if isinstance(families, list) else formula and "1-5")
        plain = (kind, families, formula) == ("mixture", "gaussian", None)
        grid = choices.candidates(components, covariance, all_structures=plain and gate is None)
        source = read_table(file, separator=separator, decimal=decimal, skip=skip, header=header, encoding=encoding)
        chosen = reading.choose(source, columns, weights, group, interval or [], families, (formula, gate), terminal)
        model, selection = fitting.fit(kind, chosen, grid, options, criterion, terminal)
        table = chosen.table
        report = (outputs.as_json if as_json else outputs.as_text)(model, selection, table, chosen.left_out)
        usable = fitting.is_usable(model)
        if usable and save is not None:
            model.save(save)
        if usable and labels is not None:
            source.write_with(labels, outputs.predictions(model, table, chosen.groups))
        terminal.result(report)
        if not usable:
            raise emkit.FitError("No usable fit was found" + (", so no file was written." if save or labels else "."))


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model saved by emkit fit --save, or from Python.")],
    file: File,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A CSV or Parquet file. [default: standard output]")
    ] = None,
    group: Group = None,
    separator: Separator = None,
    decimal: Decimal = None,
    skip: Skip = None,
    header: Header = None,
    encoding: Encoding = None,
) -> None:
    """Write the rows of a file, each with its component and its probabilities."""
    with reporting() as terminal:
        from emkit.cli import outputs, predicting
        from emkit.data.files import read_table
        from emkit.estimators import persistence

        outputs.check_targets([model, file], [output])
        estimator = persistence.load(model)
        source = read_table(file, separator=separator, decimal=decimal, skip=skip, header=header, encoding=encoding)
        table = predicting.matching_columns(estimator, source, group, terminal)
        added = outputs.predictions(estimator, table, predicting.groups(estimator, source, table, group, terminal))
        terminal.close()
        source.write_with(output, added)


def main() -> None:
    app(prog_name="emkit")
