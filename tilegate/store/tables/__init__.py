"""Every table. Importing this package completes `metadata`, which migrations are drafted from."""

from tilegate.store.tables.base import Base
from tilegate.store.tables.blobs import Blob, Holding, JobUpload
from tilegate.store.tables.cache import CacheRow
from tilegate.store.tables.devices import Device, DeviceEvent, DeviceLabel, DeviceRun
from tilegate.store.tables.history import (
    BuildRow,
    CauseRow,
    Commit,
    FindingRow,
    ParentRow,
    Replacement,
    ResultRow,
    WaiverRow,
)
from tilegate.store.tables.jobs import Artifact, BatchRow, CampaignRow, Job, PassRow
from tilegate.store.tables.tokens import TokenRow
from tilegate.store.tables.webhooks import Delivery, WebhookRow
from tilegate.store.tables.workers import WorkerRow

__all__ = [
    "Artifact",
    "BatchRow",
    "Blob",
    "BuildRow",
    "CacheRow",
    "CampaignRow",
    "CauseRow",
    "Commit",
    "Delivery",
    "Device",
    "DeviceEvent",
    "DeviceLabel",
    "DeviceRun",
    "FindingRow",
    "Holding",
    "Job",
    "JobUpload",
    "ParentRow",
    "PassRow",
    "Replacement",
    "ResultRow",
    "TokenRow",
    "WaiverRow",
    "WebhookRow",
    "WorkerRow",
    "metadata",
]

metadata = Base.metadata
