"""Copy a container of Azure Blob Storage to a folder and back, where a job runs. Shipped as a zipapp."""
