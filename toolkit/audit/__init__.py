"""The template audit: the ways in which a chat template, a tokenizer and a mix can void a result.

from toolkit.audit import audit_template

audit_template(tokenizer, data=rows).enforce()
"""

from toolkit.audit.findings import Audit, Finding
from toolkit.audit.run import audit_template
from toolkit.templates.jinja import Template

__all__ = ["Audit", "Finding", "Template", "audit_template"]
