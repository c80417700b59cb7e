"""What feedback means and when it may be replayed. Pure: nothing here touches a file or the store."""
