"""The walks in torch operations and log space: any device, any dtype, exact zeros too."""
