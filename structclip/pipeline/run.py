"""The stages in order: prepare, train, evaluate.

Each entry point resolves the requested settings against those that the output directory began with, once. The stages
take the result.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence

from structclip.config.loading import SettingsRequest
from structclip.distributed.prepare import write_shards
from structclip.errors import CorruptShardError
from structclip.evaluation import Benchmark
from structclip.pipeline.benchmark_suite import BenchmarkSuite
from structclip.pipeline.evaluate import EvaluationResult, evaluate
from structclip.pipeline.prepare import get_prepare_guard, prepare
from structclip.pipeline.run_directory import RunDirectory
from structclip.pipeline.session import Session
from structclip.pipeline.train import train
from structclip.shards.manifest import PreparedDataset
from structclip.shards.summary import format_summary
from structclip.sources import Source

logger = logging.getLogger(__name__)


def prepare_and_verify(sources: Sequence[Source], request: SettingsRequest, session: Session) -> PreparedDataset:
    directory = session.options.output_directory
    request = get_prepare_guard(directory).resolve_settings(request)
    return prepare(sources, request, directory, write_shards, verify_shards=True)


def run_pipeline(
    data: Sequence[Source] | PreparedDataset,
    request: SettingsRequest,
    benchmarks: Sequence[Benchmark],
    session: Session,
) -> EvaluationResult:
    """Run all stages in the session's output directory. A corrupt shard is rebuilt if `data` is its source."""
    directory = RunDirectory(session.options.output_directory)
    request = directory.guard.resolve_settings(request)
    if isinstance(data, PreparedDataset):
        return _train_and_evaluate(data, request, benchmarks, session)
    request = get_prepare_guard(directory.root).resolve_settings(request)
    dataset = prepare_and_summarize(data, request, session)
    try:
        return _train_and_evaluate(dataset, request, benchmarks, session)
    except CorruptShardError:
        dataset = prepare(data, request, directory.root, write_shards, verify_shards=True)
        return _train_and_evaluate(dataset, request, benchmarks, session)


def prepare_and_summarize(sources: Sequence[Source], request: SettingsRequest, session: Session) -> PreparedDataset:
    session.check_worker_count()
    dataset = prepare(sources, request, session.options.output_directory, write_shards)
    logger.info("%s\n", format_summary(dataset))
    return dataset


def _train_and_evaluate(
    dataset: PreparedDataset, request: SettingsRequest, benchmarks: Sequence[Benchmark], session: Session
) -> EvaluationResult:
    directory = RunDirectory(session.options.output_directory)
    suite = BenchmarkSuite.from_benchmarks(benchmarks, dataset.manifest.format_version)
    train_result = train(dataset, request, suite, directory, session.run_job, session.tracker)
    evaluation_result = evaluate(train_result, session.tracker)
    session.tracker.record.model_directory = directory.model
    return evaluation_result
