package neutronfake

// An Op names a kind of request, for faults, latency and call counts.
type Op string

// AnyOp stands for every operation in [Server.Inject] and [Server.CallCount].
const AnyOp Op = ""

// The operations. A bulk create is the same operation as a single one;
// [Call.Items] tells them apart.
const (
	OpCreatePort Op = "CreatePort"
	OpListPorts  Op = "ListPorts"
	OpGetPort    Op = "GetPort"
	OpUpdatePort Op = "UpdatePort"
	OpDeletePort Op = "DeletePort"

	OpCreateNetwork Op = "CreateNetwork"
	OpListNetworks  Op = "ListNetworks"
	OpGetNetwork    Op = "GetNetwork"
	OpUpdateNetwork Op = "UpdateNetwork"
	OpDeleteNetwork Op = "DeleteNetwork"

	OpCreateSubnet Op = "CreateSubnet"
	OpListSubnets  Op = "ListSubnets"
	OpGetSubnet    Op = "GetSubnet"
	OpUpdateSubnet Op = "UpdateSubnet"
	OpDeleteSubnet Op = "DeleteSubnet"

	OpCreateSecurityGroup Op = "CreateSecurityGroup"
	OpListSecurityGroups  Op = "ListSecurityGroups"
	OpGetSecurityGroup    Op = "GetSecurityGroup"
	OpUpdateSecurityGroup Op = "UpdateSecurityGroup"
	OpDeleteSecurityGroup Op = "DeleteSecurityGroup"

	OpCreateSecurityGroupRule Op = "CreateSecurityGroupRule"
	OpListSecurityGroupRules  Op = "ListSecurityGroupRules"
	OpGetSecurityGroupRule    Op = "GetSecurityGroupRule"
	OpDeleteSecurityGroupRule Op = "DeleteSecurityGroupRule"

	OpCreateTrunk    Op = "CreateTrunk"
	OpListTrunks     Op = "ListTrunks"
	OpGetTrunk       Op = "GetTrunk"
	OpUpdateTrunk    Op = "UpdateTrunk"
	OpDeleteTrunk    Op = "DeleteTrunk"
	OpAddSubports    Op = "AddSubports"
	OpRemoveSubports Op = "RemoveSubports"
	OpGetSubports    Op = "GetSubports"

	OpCreateSegment Op = "CreateSegment"
	OpListSegments  Op = "ListSegments"
	OpGetSegment    Op = "GetSegment"
	OpUpdateSegment Op = "UpdateSegment"
	OpDeleteSegment Op = "DeleteSegment"

	OpCreateFloatingIP Op = "CreateFloatingIP"
	OpListFloatingIPs  Op = "ListFloatingIPs"
	OpGetFloatingIP    Op = "GetFloatingIP"
	OpUpdateFloatingIP Op = "UpdateFloatingIP"
	OpDeleteFloatingIP Op = "DeleteFloatingIP"

	OpGetTags              Op = "GetTags"
	OpUpdateTags           Op = "UpdateTags"
	OpListQuotas           Op = "ListQuotas"
	OpGetQuota             Op = "GetQuota"
	OpGetQuotaDetails      Op = "GetQuotaDetails"
	OpUpdateQuota          Op = "UpdateQuota"
	OpDeleteQuota          Op = "DeleteQuota"
	OpListIPAvailabilities Op = "ListIPAvailabilities"
	OpGetIPAvailability    Op = "GetIPAvailability"
	OpListAgents           Op = "ListAgents"
	OpGetAgent             Op = "GetAgent"
	OpListExtensions       Op = "ListExtensions"
	OpGetExtension         Op = "GetExtension"
	OpGetVersions          Op = "GetVersions"
	OpCreateToken          Op = "CreateToken"
	OpGetToken             Op = "GetToken"
	OpDeleteToken          Op = "DeleteToken"

	// OpUnknown is a request for something the fake does not serve.
	OpUnknown Op = "Unknown"
)
