// Package manual has only tests. They check the links and the code listings of the Markdown pages.
package manual
