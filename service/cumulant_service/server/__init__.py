"""Starting, running and stopping a server or a worker."""
