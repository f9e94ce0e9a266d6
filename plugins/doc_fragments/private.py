"""The documentation that all private modules and actions share."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
description: A private step of the collection's roles. Its name, arguments and results may change in any release.
author: The gpuyard project
options: {}
"""
