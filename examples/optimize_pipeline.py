"""Runs a pipeline of transformers on Offramp, by one more line."""

from transformers import pipeline

import offramp

complete = pipeline("text-generation", "distilbert/distilgpt2")
offramp.optimize(complete)

(result,) = complete("The best way to learn a language is", max_new_tokens=12, do_sample=False)
print(result["generated_text"])
for report in offramp.reports(complete):
    print(report)
