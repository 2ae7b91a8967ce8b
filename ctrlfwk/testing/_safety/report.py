"""What a check has tried and found."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    kind: str
    """That of the trial, or `clean_run`, `exception`, `path`, `hung_rollout`, `unused_field` or `rbac`."""
    message: str
    test: str = ""
    """A test that fails in the same way."""

    def __str__(self) -> str:
        return self.message + f"\n\nThis test shows it:\n\n{self.test}" * bool(self.test)


@dataclass
class Report:
    trials: list[str] = field(default_factory=list)
    """Those that have passed."""
    changes: list[str] = field(default_factory=list)
    """Those that were explored."""
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the check could not try, or could not tell."""
