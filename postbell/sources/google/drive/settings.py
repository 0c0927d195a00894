"""The keys of a `google_drive` source."""

from typing import ClassVar, Literal

from postbell.settings import ByteSize, Duration, TextList, setting
from postbell.sources.google.settings import GoogleSourceSettings


class DriveSettings(GoogleSourceSettings):
    scopes: ClassVar[tuple[str, ...]] = ("drive.readonly",)

    freq: Duration = setting("10m", "Time between polls.")
    bootstrap_mode: Literal["baseline_only", "full_snapshot", "off"] = setting(
        "baseline_only",
        "What the first poll notes: the files' metadata, their text as well, or nothing.",
    )
    restrict_to_my_drive: bool = setting(
        False, "Leave out shared drives, and shared files that are not in My Drive."
    )
    include_removed: bool = setting(True, "Report files that are deleted or no longer accessible.")
    include_corpus_removals: bool = setting(
        False, "Have Google describe a file that left a drive but is still accessible."
    )
    eligible_mime_types_for_content_diff: TextList = setting(
        ("application/vnd.google-apps.document", "text/plain", "text/markdown", "text/html"),
        "Types of file whose text is kept, to give `contentDiff`.",
    )
    max_diffable_file_bytes: ByteSize = setting(10485760, "Larger files get no `contentDiff`.")
    max_changed_sections: int = setting(5, "Most sections that a diff quotes.", ge=0)
    max_section_chars: int = setting(300, "Most characters that it quotes of each.", ge=1)
