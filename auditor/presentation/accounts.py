"""Presents what became of each input: how many were used, and why the others were excluded."""

from auditor.datasets import Dataset
from auditor.reports.records.audit import AccountEntry
from auditor.reports.records.blocks import Column, Table


def build_account_entries(dataset: Dataset) -> tuple[AccountEntry, ...]:
    return tuple(
        AccountEntry(
            account.input_type.value,
            account.total_count,
            account.used_count,
            {reason.value: count for reason, count in account.excluded_counts.items() if count},
            account.lost_count,
        )
        for account in dataset.accounts
    )


def build_accounts_table(dataset: Dataset) -> Table:
    return Table(
        id="accounts",
        title="Inputs used and excluded",
        note="Lost inputs are the excluded ones that should have been evaluated. A policy rule must hold even if the "
        "model is wrong on all of them.",
        columns=(
            Column("Input"),
            *(Column(title, "count") for title in ("Found", "Used", "Excluded", "Of which lost")),
            Column("Reasons"),
        ),
        rows=tuple(
            (
                f"{entry.input_type.capitalize()}s",
                entry.total,
                entry.used,
                entry.total - entry.used,
                entry.lost,
                "; ".join(f"{reason}: {count:,}" for reason, count in entry.excluded.items()),
            )
            for entry in build_account_entries(dataset)
        ),
    )
