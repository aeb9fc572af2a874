"""The nodes of a Dask graph, under one name for every release that sfhdask supports."""

try:
    from dask.task_spec import Alias, DataNode, GraphNode, List, Task, TaskRef
except ImportError:  # The same classes had no public module before Dask 2026.3.
    from dask._task_spec import Alias, DataNode, GraphNode, List, Task, TaskRef

__all__ = ["Alias", "DataNode", "GraphNode", "List", "Task", "TaskRef"]
