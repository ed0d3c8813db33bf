"""Progress bars, experiment tracking, process launch and other services of a running job."""
