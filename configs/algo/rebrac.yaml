trainer: ReBRAC
