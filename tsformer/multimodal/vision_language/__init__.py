"""Vision-language models in the design of LLaVA. They need the extra `text`."""

import tsformer.text  # noqa: F401  (it reports a missing extra)
