"""`anomalies`: the values that their own past did not predict."""
