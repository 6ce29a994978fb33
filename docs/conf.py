"""Sphinx settings. The notebooks are executed on every build."""

from memarkov import __version__ as release

project, author, copyright = "memarkov", "The memarkov developers", "2027, the memarkov developers"
version = release
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = f"memarkov {release}"
html_static_path, html_css_files = ["static"], ["tables.css"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 300
nb_output_stderr = "remove"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
default_role = "literal"
napoleon_use_param = napoleon_use_rtype = False
nb_merge_streams = True
napoleon_use_ivar = True
